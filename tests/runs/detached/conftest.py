from tests.support.detached import site

__all__ = ["site"]
