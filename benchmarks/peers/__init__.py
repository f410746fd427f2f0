"""Other libraries, each in the fastest unpenalised configurations found for it."""

from benchmarks.peers import with_glum, with_rustystats, with_sklearn, with_statsmodels

PEERS = (*with_glum.PEERS, *with_rustystats.PEERS, *with_sklearn.PEERS, *with_statsmodels.PEERS)
