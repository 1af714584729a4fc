from .loading import load_dataset as load_dataset
from .options import LayoutOptions as LayoutOptions
from .reading import read_dataset as read_dataset
from .records import Dataset as Dataset
from .records import Split as Split
from .tree import list_image_files as list_image_files
