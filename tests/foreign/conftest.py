from tests.build.conftest import no_ambient_settings  # noqa: F401
