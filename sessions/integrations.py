import nox

from archwheel.integrations.vllm import TESTED_RELEASES
from sessions import PINNED_TORCH, ROOT, install, run_python

# The suite has the oldest. From 5.18 to 5.23, `generate` takes every mask for a tensor.
_RELEASES = ("transformers==5.23.*", "transformers")


@nox.session
def transformers(session: nox.Session) -> None:
    """Test on a middle and the newest transformers, or on the versions named after `--`."""
    install(session, "accelerate", "pytest>=9", PINNED_TORCH)
    for release in [f"transformers=={version}" for version in session.posargs] or _RELEASES:
        install(session, "--upgrade", release)
        run_python(session, "-m", "pytest", "tests/integrations")


@nox.session
@nox.parametrize("release", TESTED_RELEASES, ids=TESTED_RELEASES)
def vllm(session: nox.Session, release: str) -> None:
    """Test the plugin and a live engine of the real vLLM, on the CPU. Arguments go to pytest."""
    install(session, f"vllm=={release}.*", "accelerate", "pytest>=9")
    # Installed, because vLLM finds the plugin by its entry point.
    install(session, "--no-deps", "--config-settings=arch=none", str(ROOT))
    # Each of the engine's processes would otherwise compile vLLM's thousands of modules again.
    session.env["PYTHONDONTWRITEBYTECODE"] = None
    run_python(session, "-m", "pytest", "tests/integrations/vllm", *session.posargs)
