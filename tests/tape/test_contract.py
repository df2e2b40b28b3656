from turnkit.testing.stores import StoreContract


class TestBuiltInStores(StoreContract):
    pass
