"""The package's loggers."""

import logging

log = logging.getLogger("kleor_dist")
account_log = log.getChild("account")  # What a build decided; `kleor index` prints that itself.
