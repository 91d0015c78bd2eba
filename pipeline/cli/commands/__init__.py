"""One module for each command."""

from . import (
    add,
    bundle,
    compare,
    compile,
    data,
    doctor,
    export,
    history,
    list,
    merge,
    report,
    roofline,
    run,
    tune,
)

COMMANDS = (
    add.add,
    bundle.bundle,
    compare.compare,
    compile.compile_command,
    data.data,
    doctor.doctor,
    export.export,
    history.history,
    list.list_command,
    merge.merge,
    report.report,
    roofline.roofline,
    run.run,
    tune.tune,
)
