import nox

from archwheel.integrations.vllm import TESTED_RELEASE
from sessions import PINNED_TORCH, ROOT, install, run_python


@nox.session
def transformers(session: nox.Session) -> None:
    """Test the transformers integration on the newest release, or on the one named after `--`."""
    wanted = f"transformers=={session.posargs[0]}" if session.posargs else "transformers"
    tools = ("accelerate", "pytest>=9", PINNED_TORCH)
    install(session, "--upgrade", wanted, *tools)
    run_python(session, "-m", "pytest", "tests/integrations")


@nox.session
def vllm(session: nox.Session) -> None:
    """Test the plugin and a live engine of the real vLLM, on the CPU. Arguments go to pytest."""
    install(session, f"vllm=={TESTED_RELEASE}.*", "accelerate", "pytest>=9")
    # Installed, because vLLM finds the plugin by its entry point.
    install(session, "--no-deps", "--config-settings=arch=none", str(ROOT))
    # Each of the engine's processes would otherwise compile vLLM's thousands of modules again.
    session.env["PYTHONDONTWRITEBYTECODE"] = None
    run_python(session, "-m", "pytest", "tests/integrations/vllm", *session.posargs)
