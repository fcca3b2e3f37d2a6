from .comparison import compare as compare
from .config.methods import register_method as register_method
from .config.tokenizer import TokenizerSettings as TokenizerSettings
from .errors import TrieRecError as TrieRecError
from .evaluation.comparison import Comparison as Comparison
from .networks.generator.encodings import Encoding as Encoding
from .networks.generator.encodings import register_encoding as register_encoding
from .networks.generator.encodings.base import Slots as Slots
from .networks.generator.encodings.tae import TrieAbsoluteEncoding as TrieAbsoluteEncoding
from .networks.generator.encodings.tre import TrieRelativeEncoding as TrieRelativeEncoding
from .networks.generator.losses import Loss as Loss
from .networks.generator.losses import register_loss as register_loss
from .ranking.registry import register_scorer as register_scorer
from .recommender import Recommender as Recommender
from .scorers.base import Scorer as Scorer
from .scorers.catalogue import Catalogue as Catalogue
from .semantic_ids.quantizers import Quantizer as Quantizer
from .semantic_ids.quantizers import register_quantizer as register_quantizer
from .semantic_ids.tokenizer import ItemTokenizer as ItemTokenizer
from .semantic_ids.trie import Trie as Trie

__version__: str
