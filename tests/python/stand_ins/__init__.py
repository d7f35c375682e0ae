"""Strict stand-ins for providers that no test can reach.

Each checks a request against its provider's own SDK types or service model, and against the rules that the
provider documents. It checks its own answers the same way, so that both sides can't share one mistake.
"""
