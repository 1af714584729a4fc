from ._base.errors import DataWarning as DataWarning
from ._base.errors import ImageError as ImageError
from .analysis.evaluation import Evaluation as Evaluation
from .analysis.evaluation import evaluate as evaluate
from .analysis.explain import heat_map as heat_map
from .analysis.explain import word_patches as word_patches
from .arrays import Codebook as Codebook
from .arrays import Gmm as Gmm
from .arrays import dense_sift as dense_sift
from .arrays import fisher_vector as fisher_vector
from .arrays import fit_gmm as fit_gmm
from .arrays import kmeans as kmeans
from .arrays import vlad as vlad
from .classifiers.knn import Knn as Knn
from .classifiers.svm import Svm as Svm
from .datasets import load_dataset as load_dataset
from .encoders.bag_of_words import BagOfWords as BagOfWords
from .encoders.descriptors import DenseSift as DenseSift
from .encoders.descriptors import LocalColor as LocalColor
from .encoders.encoding import encode as encode
from .encoders.residual import FisherVector as FisherVector
from .encoders.residual import Vlad as Vlad
from .encoders.tiny import TinyImage as TinyImage
from .images.reading import read_image as read_image
from .model.scene_classifier import SceneClassifier as SceneClassifier
from .storage.archive import load as load

__version__: str
