from tests.support.state import deployment, state

__all__ = ["deployment", "state"]
