//! Guardrail chains: the checks and edits on prompts, answers and streams.
