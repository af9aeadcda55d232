import os

# These need programs that only some machines have. They are deselected, because a skip would fail CI.
_REQUIRED_VARIABLES = {"test_gateway.py": "PLATELOG_NGINX", "test_tf_serving.py": "PLATELOG_TF_SERVING"}


def pytest_collection_modifyitems(config, items):
    deselected = [
        item
        for item in items
        if item.path.name in _REQUIRED_VARIABLES and not os.environ.get(_REQUIRED_VARIABLES[item.path.name])
    ]
    items[:] = [item for item in items if item not in deselected]
    config.hook.pytest_deselected(items=deselected)
