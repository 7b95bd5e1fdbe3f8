"""Jobs from Camunda 8, through a Zeebe gateway of version 8.4 or later. Needs the `zeebe` extra."""

from batchpool.stream.sources.zeebe._settings import BasicAuth, OAuth, Tls
from batchpool.stream.sources.zeebe._source import BpmnError, ZeebeSource

__all__ = ["BasicAuth", "BpmnError", "OAuth", "Tls", "ZeebeSource"]
