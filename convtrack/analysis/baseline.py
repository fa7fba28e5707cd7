"""The baseline: a fixed commit that each night's newest is compared with, so that no slowdown hides in a gap."""

from ..branch import Branch
from ..errors import TrackError
from ..extension import setting
from ..project import Project


def tags(project: Project) -> dict[str, str]:
    """Maps each tagged commit to the name of its newest tag."""
    form = "--format=%(if)%(*objectname)%(then)%(*objectname)%(else)%(objectname)%(end) %(refname:lstrip=2)"
    listed = project.repository.git.for_each_ref("--sort=creatordate", form, "refs/tags")
    return {commit: name for commit, _, name in (line.partition(" ") for line in listed.splitlines())}


def position(project: Project, branch: Branch) -> int | None:
    """Returns the position of the config's baseline, or else of the newest tag since which the library has changed.

    Returns None if this branch has no such commit, as in a shallow clone, or if the config says `false`.
    """
    named = setting(project.conf, "baseline", None)
    if named is False:
        return None
    if named is None:
        tagged = (branch.positions[commit] for commit in tags(project) if commit in branch.positions)
        return max((at for at in tagged if branch.library_range(at, len(branch.commits))), default=None)
    if not (isinstance(named, str) and named):
        raise TrackError(f"convtrack's baseline in asv.conf.json must be a commit, a tag or false, not {named!r}")
    commit = project.repository.find(named)
    return branch.locate(commit) if commit else None


def problem(project: Project, branch: Branch) -> str:
    """Returns the reason why the config's baseline cannot be used, or "" if there is no problem."""
    if not (named := setting(project.conf, "baseline", None)) or position(project, branch) is not None:
        return ""
    advice = project.repository.shallow_advice
    return f"the baseline {named}, which asv.conf.json names, is not in the history of {branch.name}{advice}"
