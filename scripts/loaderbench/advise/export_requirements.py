"""The lists of what an export needs: an env file for conda, and requirements for pip.

Both name loaderkit's wheel by its path. Given only the name, pip would ask a package index, where anybody could
have published a package of that name.
"""

from dataclasses import dataclass

from ruamel.yaml import YAML

from loaderbench.advise.export_folder import FOLDER
from loaderbench.advise.export_settings import Export
from loaderbench.envs.cuda_builds import FALLBACK
from loaderbench.envs.environments import pins, standalone_text
from loaderbench.locations import ENVS
from loaderbench.study.datasets import reader_of
from loaderbench.study.packages import env_text, package_name, split_dependencies
from loaderkit.media.image.formats import PLUGINS
from loaderkit.media.text import race
from loaderkit.media.text.tokenizing import REFERENCE
from loaderkit.version import exact_version, wheel_name

COMES_WITH_LOADERKIT = ("torch", "torchvision", "numpy", "pillow")
UNDECLARED_BY_LIBRARIES = ("scipy", "torchdata")  # a loader's env has these only if its library needs them
FOR_S3 = ("botocore", "aiobotocore", "boto3")
TORCH_FOR_NEWER_TORCHCODECS = "torch>=2.11"  # from torchcodec 0.12 on. Each earlier one is built for one torch.
OLDEST_TOKENIZERS = "0.15.1"  # the first that can take a special token for plain text
# pip is given the full build in place of each CPU-only one, which would overwrite a full build that the user has.
FULL_BUILDS = {"tensorflow-cpu": "tensorflow"}
PIP_HEADING = f"# Run pip in the folder that holds {FOLDER}/, as it looks for the wheel from there."


@dataclass(frozen=True)
class Requirements:
    files: dict[str, str]  # the text of each list, by its path in the export
    commands: list[str]  # the shell commands that install the requirements, to be run in the export's folder


def requirements_of(export: Export) -> Requirements:
    """Returns one script's requirements. The shrunk script has separate files, as it may use another library."""
    suffix = "" if export.shrink == "none" else "-shrunk"
    conda_file = f"{FOLDER}/environment{suffix}.yaml"
    pip_file = f"{FOLDER}/requirements{suffix}.txt"
    environment = _conda_environment(export)
    if "cxx-compiler" in environment:  # pip alone can't build such a library
        name = export.loader.library
        commands = [f"conda env create --name {name} --file {conda_file}", f"conda activate {name}"]
        return Requirements({conda_file: environment}, commands)
    files = {conda_file: environment, pip_file: _pip_requirements(export)}
    return Requirements(files, [f"pip install -r {pip_file}"])


def _conda_environment(export: Export) -> str:
    """Returns the env file that the loader was timed in, plus loaderkit and the packages that read the data."""
    loader_pins = pins(export.loader.env)
    data_pins = pins(ENVS / "data.yaml")
    for_data = [f"{name}=={data_pins[name]}" for name in _data_packages(export) if name not in loader_pins]
    content = YAML(typ="safe").load(standalone_text(export.loader.env, export.device, for_data + export.packages))
    conda, pip = split_dependencies(content)
    pip.append(f"./{wheel_name(exact_version())}")  # conda runs pip in the env file's own folder
    return env_text(content | {"dependencies": [*conda, {"pip": pip}]})


def _pip_requirements(export: Export) -> str:
    """Returns what to add to a training env. Only what the loader depends on closely is pinned."""
    about = export.loader.about
    versions = pins(export.loader.env)
    library_packages = [*about.packages, *UNDECLARED_BY_LIBRARIES]
    tokenizing_library = export.loader.options.get(race.OPTION)
    if tokenizing_library:
        library_packages.append(tokenizing_library)
    unpinned = _data_packages(export)
    if export.source.remote or export.storage.startswith("s3://"):
        library_packages += about.s3_packages
        unpinned += [name for name in FOR_S3 if name in versions]
    names = "|".join(library_packages).split("|")  # a package that goes by several names has them joined with |
    pinned = [name for name in versions if name in names and name not in COMES_WITH_LOADERKIT]
    chosen_by_user = {package_name(requirement) for requirement in export.packages}

    lines = [PIP_HEADING, f"./{FOLDER}/{wheel_name(exact_version())}"]
    lines += [_requirement(name, versions[name]) for name in pinned if name not in chosen_by_user]
    if "torchcodec" in pinned:  # its wheel doesn't declare which torch it needs
        torch = FALLBACK.requirement if versions["torchcodec"] == FALLBACK.torchcodec else TORCH_FOR_NEWER_TORCHCODECS
        lines.append(f"{torch}  # for torchcodec, which also needs FFmpeg's libraries")
    if versions["numpy"] != pins(ENVS / "pytorch.yaml")["numpy"]:
        lines.append(f"numpy<={versions['numpy']}  # {export.loader.library} fails with a later one")
    versions = pins(ENVS / "data.yaml") | versions
    lines += [f"{name}  # measured with {versions[name]}" for name in unpinned]
    return "\n".join([*lines, *export.packages]) + "\n"


def _requirement(name: str, version: str) -> str:
    """Returns the line for a package that the loader depends on closely."""
    if name == REFERENCE:  # each release of transformers takes only a few versions, so a pin would break it
        return f"{name}>={OLDEST_TOKENIZERS}  # measured with {version}; the one that your transformers needs will do"
    return f"{FULL_BUILDS.get(name, name)}=={version}"


def _data_packages(export: Export) -> list[str]:
    """Returns the packages that read the data's layout and its images' formats."""
    packages = list(reader_of(export.source.kind).ABOUT.get("packages", []))
    for image_format, (_, package) in PLUGINS.items():
        if image_format in export.formats:
            packages.append(package)
    return packages
