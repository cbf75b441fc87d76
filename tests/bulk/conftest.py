from tests.features.conftest import empty_cache, image_model, photos

__all__ = ["empty_cache", "image_model", "photos"]
