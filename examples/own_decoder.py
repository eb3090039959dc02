"""Your own scikit-learn estimator, beside the built-in decoders.

neurochip run cursor --set decoder=examples/own_decoder.py:make
neurochip compare decoders cursor --decoder wiener,examples/own_decoder.py:make
"""

from sklearn.cross_decomposition import PLSRegression

from neurochip.decoders import make_decoder


def make():
    """Return a decoder with 4 bins of history. A bare estimator also works, and gets 10 bins."""
    return make_decoder(PLSRegression(n_components=4), taps=4)
