"""The verbs, and what they share: their options, and the way from an opened input to a result."""

from .verbs import denoise, find_holes, plan, repair, smooth

__all__ = ["denoise", "find_holes", "plan", "repair", "smooth"]
