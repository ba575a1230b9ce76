"""Audit a run: what its traces hold, what needs fixing, and whether its metrics can be trusted."""

from fairtrial.analysis.audit.hits import Hit, hits_of
from fairtrial.analysis.audit.result import Audit, audit_of

__all__ = ["Audit", "Hit", "audit_of", "hits_of"]
