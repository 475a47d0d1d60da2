rule audit_cell:
    """Check the samples, order and pixels that one cell delivers."""
    input:
        dataset=pipeline.needed(DATASET, SHRUNK_DATASET),
        transform=pipeline.needed(TRANSFORM_CHECK),
        store=pipeline.needed(STORE),
        remote=pipeline.needed(UPLOAD, SERVER, BUCKET_CHECK),
    output:
        record=update(AUDIT),
    log:
        f"{LOGS}/audit/{{dataset}}/{{loader}}/{{setting}}-{{digest}}.log",
    priority: pipeline.priority
    conda:
        pipeline.env
    threads: pipeline.auditing_threads
    resources:
        **pipeline.resources("audit"),
    params:
        python=pipeline.python,
    shell:
        "{params.python} -m loaderbench.runner.job audit {output.record:q}"


rule audit_resuming:
    """Stop one cell's loader, and check how it goes on in a fresh process. Its first batch is timed, so it runs alone."""
    input:
        dataset=pipeline.needed(DATASET, SHRUNK_DATASET),
        transform=pipeline.needed(TRANSFORM_CHECK),
        store=pipeline.needed(STORE),
        remote=pipeline.needed(UPLOAD, SERVER, BUCKET_CHECK),
        audit=pipeline.needed(AUDIT),
    output:
        record=update(RESUME_AUDIT),
    log:
        f"{LOGS}/resume/{{dataset}}/{{loader}}/{{setting}}-{{digest}}.log",
    priority: pipeline.priority
    conda:
        pipeline.env
    threads: pipeline.measuring_threads
    resources:
        **pipeline.resources("resume"),
    params:
        python=pipeline.python,
    shell:
        "{params.python} -m loaderbench.runner.job resume {output.record:q}"


rule measure_run:
    """Time one repeat of one cell, interleaved with its reference where that is fair, with nothing else running."""
    input:
        dataset=pipeline.needed(DATASET, SHRUNK_DATASET),
        checks=pipeline.needed(TRANSFORM_CHECK, MODEL_CHECK),
        store=pipeline.needed(STORE),
        remote=pipeline.needed(UPLOAD, SERVER, BUCKET_CHECK),
        audit=pipeline.needed(AUDIT),
        reference=pipeline.needed_by_reference,
        earlier=pipeline.needed(RUN),
    output:
        record=update(RUN),
    log:
        f"{LOGS}/measure/{{dataset}}/{{loader}}/{{setting}}-{{digest}}/r{{repeat}}.log",
    priority: pipeline.priority
    conda:
        pipeline.env
    threads: pipeline.measuring_threads
    resources:
        **pipeline.resources("measure"),
    params:
        python=pipeline.python,
    shell:
        "{params.python} -m loaderbench.runner.job measure {output.record:q}"


# The next two rules are `audit_cell` and `measure_run` for cells with loading nodes. The SLURM executor can't ask for
# two kinds of node in one job, so they run on the login node, submit the job themselves, and wait for it.
rule audit_with_loading_nodes:
    """Check what one cell delivers from its loading nodes."""
    input:
        dataset=pipeline.needed(DATASET, SHRUNK_DATASET),
        transform=pipeline.needed(TRANSFORM_CHECK),
        store=pipeline.needed(STORE),
        remote=pipeline.needed(UPLOAD, BUCKET_CHECK),
    output:
        record=update(AUDIT),
    log:
        f"{LOGS}/audit/{{dataset}}/{{loader}}/{{setting}}-{{digest}}.log",
    wildcard_constraints:
        setting=WITH_LOADING_NODES,
    priority: pipeline.priority
    localrule: True
    conda:
        pipeline.env
    resources:
        attempt=lambda wildcards, attempt: attempt,
    params:
        python=pipeline.python,
    shell:
        "{params.python} -m loaderbench.runner.submitting audit {output.record:q} {resources.attempt}"


rule measure_with_loading_nodes:
    """Time one repeat of one cell that has loading nodes."""
    input:
        dataset=pipeline.needed(DATASET, SHRUNK_DATASET),
        checks=pipeline.needed(TRANSFORM_CHECK, MODEL_CHECK),
        store=pipeline.needed(STORE),
        remote=pipeline.needed(UPLOAD, BUCKET_CHECK),
        audit=pipeline.needed(AUDIT),
        earlier=pipeline.needed(RUN),
    output:
        record=update(RUN),
    log:
        f"{LOGS}/measure/{{dataset}}/{{loader}}/{{setting}}-{{digest}}/r{{repeat}}.log",
    wildcard_constraints:
        setting=WITH_LOADING_NODES,
    priority: pipeline.priority
    localrule: True
    conda:
        pipeline.env
    resources:
        attempt=lambda wildcards, attempt: attempt,
    params:
        python=pipeline.python,
    shell:
        "{params.python} -m loaderbench.runner.submitting measure {output.record:q} {resources.attempt}"


rule measure_ceiling:
    """Time how fast this machine can read, decode, transform and collate a dataset."""
    input:
        dataset=pipeline.needed(DATASET, SHRUNK_DATASET),
        transform=pipeline.needed(TRANSFORM_CHECK),
        reference=pipeline.needed_by_reference,
    output:
        record=update(CEILING),
    log:
        f"{LOGS}/ceiling/{{dataset}}/{{transform}}-{{digest}}/r{{repeat}}.log",
    priority: pipeline.priority
    conda:
        pipeline.env
    threads: pipeline.measuring_threads
    resources:
        **pipeline.resources("ceiling"),
    params:
        python=pipeline.python,
    shell:
        "{params.python} -m loaderbench.runner.job ceiling {output.record:q}"
