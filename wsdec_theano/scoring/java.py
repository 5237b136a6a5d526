"""Starting Java for the two jars that pycocoevalcap ships."""

import os
import subprocess
from pathlib import Path

import pycocoevalcap

from lasagne_daps.common.errors import InputError

JAR_DIRECTORY = Path(next(iter(pycocoevalcap.__path__)))

_INSTALL_HINT = (
    "install it with `sudo apt install default-jre-headless` "
    "or `conda install -c conda-forge openjdk`"
)
# JVM options that are set for other programs can log to stdout or conflict with ours.
_IGNORED_VARIABLES = ("JAVA_TOOL_OPTIONS", "_JAVA_OPTIONS", "JDK_JAVA_OPTIONS")
_JVM_OPTIONS = (
    "-XX:+IgnoreUnrecognizedVMOptions",  # Java 8 has no -Xlog.
    "-Xlog:disable",  # Warnings would otherwise be mixed with the responses.
    "-XX:+DisplayVMOutputToStderr",
    "-XX:-UsePerfData",
    "-XX:+UseSerialGC",
    "-Duser.language=en",  # The locale sets the decimal mark and the lower case of "I".
    "-Duser.country=US",
    "-Dfile.encoding=UTF-8",
)


def make_java_command(*arguments: str) -> list[str]:
    """Return a Java command line whose behavior does not depend on the machine's defaults."""
    return ["java", *_JVM_OPTIONS, *arguments]


def make_java_environment() -> dict[str, str]:
    """Return the environment without JVM options, and with a UTF-8 locale for non-ASCII paths."""
    kept = {name: value for name, value in os.environ.items() if name not in _IGNORED_VARIABLES}
    return kept | {"LC_ALL": "C.UTF-8"}


def extract_error_message(stderr: bytes) -> str:
    """Return the last line of Java's stderr that is not part of a stack trace."""
    lines = stderr.decode(errors="replace").splitlines()
    return next((line[:200] for line in reversed(lines) if line[:1].strip()), "no message")


def run_java(*arguments: str, text: str = "", timeout: float) -> str:
    """Run Java to completion with `text` on stdin, and return its stdout."""
    try:
        return subprocess.run(
            make_java_command(*arguments),
            input=text.encode(),
            env=make_java_environment(),
            capture_output=True,
            timeout=timeout,
            check=True,
        ).stdout.decode()
    except FileNotFoundError:
        problem = "is not on the PATH"
    except OSError as error:
        problem = f"cannot be started ({error.strerror})"
    except subprocess.TimeoutExpired:
        problem = f"did not finish in {timeout:.0f} s"
    except subprocess.CalledProcessError as error:
        problem = f"failed with status {error.returncode} ({extract_error_message(error.stderr)})"
    raise InputError(f"caption scores need Java, but `java` {problem}; {_INSTALL_HINT}")


def require_java() -> None:
    """Check that Java runs.

    Raises
    ------
    InputError
        If Java is missing or fails to start. The message gives the install command.
    """
    run_java("-Xmx32m", "-version", timeout=30)
