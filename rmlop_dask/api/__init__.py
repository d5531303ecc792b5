"""The verbs, and what they share: their options, and the way from an opened input to a result."""

from .verbs import denoise, fill_holes, find_holes, plan, repair, smooth

__all__ = ["denoise", "fill_holes", "find_holes", "plan", "repair", "smooth"]
