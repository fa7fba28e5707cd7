"""`asv publish`: builds the new site beside the old, which asv would delete first."""

import gc
import multiprocessing.pool
import shutil
from collections.abc import Callable
from typing import Any

from asv import util
from asv.commands.publish import Publish
from asv.console import log

from .. import locks
from ..analysis.overview import Overview
from ..report import alert_view, wording
from . import commands, graphs


def publish(command: Callable[..., Any], conf: Any, **options: Any) -> None:
    project = commands.open_project(conf)
    if options.get("pull", True):
        project.asv_repository.pull()
    # asv's pool of processes has nothing left to do, and would outlive a kill.
    util.get_multiprocessing_pool = lambda size: multiprocessing.pool.ThreadPool(1)
    Publish.iter_results = staticmethod(graphs.reader())
    gc.disable()  # a long history is millions of small objects, none of them garbage
    try:
        conf.overview = overview = Overview(project)  # for `SitePublisher`
        conf.branches = [branch.tip for branch in project.branches]
        with locks.scratch(project.site.parent) as folder, commands.reading(conf):
            conf.html_dir = str(new := folder / "new")
            command(conf, **options)
            if (project.site / "CNAME").exists():
                shutil.copy(project.site / "CNAME", new)
            if project.site.exists():
                project.site.rename(folder / "old")
            new.rename(project.site)
    finally:
        conf.html_dir = str(project.site)
        gc.enable()
    log.flush()
    print("", *alert_view.summary(overview), sep="\n")
    if not overview.open_alerts:
        print(wording.plain(f"The badge says: {conf.badge}."))
    print(f"The site is {(project.site / 'index.html').as_uri()}")
