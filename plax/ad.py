"""The markers that the pullback of `vjp` takes and gives, through its method `with_refs`."""

from plax._transforms.autodiff.pullback import DidntWant, DontWant, GradRef, GradValue, NotNeeded

__all__ = ["DidntWant", "DontWant", "GradRef", "GradValue", "NotNeeded"]
