"""Rules that allow a tool call, ask about it or deny it."""

from turnkit.policy.policy import Mode, Policy, Verdict, suggest_rule

__all__ = ["Mode", "Policy", "Verdict", "suggest_rule"]
