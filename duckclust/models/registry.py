"""The model classes, by `MethodSpec.model_kind`."""

from duckclust.models.centroid import CentroidModel
from duckclust.models.density import DbscanModel, HdbscanModel
from duckclust.models.discriminant import DiscriminantModel
from duckclust.models.mixture import MixtureClassifier
from duckclust.models.model import Model

MODEL_CLASSES: dict[str, type[Model]] = {
    cls.kind: cls for cls in (CentroidModel, MixtureClassifier, DiscriminantModel, DbscanModel, HdbscanModel)
}
DEFAULT_KIND = CentroidModel.kind  # Of a spec without the key 'kind'.
