"""Sends each line of hightide's log to the flow run or task run that wrote it."""

import logging

from prefect.context import FlowRunContext
from prefect.logging.handlers import APILogHandler

log = logging.getLogger("hightide")

# PREFECT_LOGGING_EXTRA_LOGGERS may have attached one already.
if not any(isinstance(handler, APILogHandler) for handler in log.handlers):
    _handler = APILogHandler()
    _handler.addFilter(lambda record: FlowRunContext.get() is not None)
    log.addHandler(_handler)
log.setLevel(log.level or logging.INFO)
