from tests.behaviour.conftest import plain, project  # noqa: F401
