"""The names by which ``fit`` knows the algorithms."""

from xsdm.models.ann import ANN
from xsdm.models.bart import BART
from xsdm.models.base import Estimator
from xsdm.models.brt import BRT
from xsdm.models.envelopes import Bioclim, Domain, Mahalanobis
from xsdm.models.gam import GAM
from xsdm.models.gaussian_process import GaussianProcess
from xsdm.models.glm import GLM
from xsdm.models.maxent import Maxent
from xsdm.models.svm import SVM
from xsdm.models.trees import CTA, RandomForest

ALGORITHMS: dict[str, type[Estimator]] = {
    "bioclim": Bioclim,
    "domain": Domain,
    "mahalanobis": Mahalanobis,
    "glm": GLM,
    "gam": GAM,
    "svm": SVM,
    "rf": RandomForest,
    "brt": BRT,
    "maxent": Maxent,
    "bart": BART,
    "gp": GaussianProcess,
    "ann": ANN,
    "cta": CTA,
}
