"""Imported once by the process from which workers are forked, so that they share its libraries and start at once."""

import gc
import signal
from importlib import import_module

from glmserve.api.warm_up import load_libraries

import_module("glmserve.api.worker")
load_libraries()
gc.freeze()  # or each worker's collector would write to every page, and so copy it
signal.signal(signal.SIGTERM, signal.SIG_IGN)  # it may reach the whole group, and this process ends with the server
