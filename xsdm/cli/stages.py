"""What a run is doing now."""


def stage(text: str) -> None:
    """A line for each stage, also in logs. Within one, a terminal shows a progress bar."""
    print(f"{text}...", flush=True)
