from tests.dashboard.conftest import browser, page, shop, start, tolerated, upstream

__all__ = ["browser", "page", "shop", "start", "tolerated", "upstream"]
