"""Fits one method in this process, through the real training loop."""

from rayrec.core.method import Fitted
from rayrec.core.settings import Training


def fit(method, sample, **training):
    fitted = Fitted(method.prepare(sample))
    if method.is_network:
        from rayrec.networks.training import Rows, train_network

        rows = Rows(lambda: [sample.train], len(sample.train), sample.validation)
        fitted = train_network(method, fitted.state, rows, Training(**training))
    return Fitted(method.finish(fitted.state, sample), fitted.training)
