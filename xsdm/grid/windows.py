"""Telling each task of a dask array where its chunk lies."""

from dask.layers import ArraySliceDep


def chunk_windows(chunks: tuple[tuple[int, ...], ...]) -> ArraySliceDep:
    """An argument for ``dask.array.blockwise`` that reaches each task as its chunk's slices.

    The class is not public. The public way, ``block_info``, builds a dictionary for every chunk
    and input along with the graph.
    """
    return ArraySliceDep(chunks)
