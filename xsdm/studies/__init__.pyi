from .algorithm_figures import AlgorithmFigures as AlgorithmFigures
from .algorithms import ModelStudy as ModelStudy
from .algorithms import compare_models as compare_models
from .background_figures import BackgroundFigures as BackgroundFigures
from .backgrounds import BackgroundStudy as BackgroundStudy
from .backgrounds import compare_backgrounds as compare_backgrounds
