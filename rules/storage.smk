rule install_server:
    input:
        pipeline.inputs,
    output:
        pipeline.output("server"),
    log:
        pipeline.log("server"),
    priority: pipeline.priority
    conda:
        pipeline.env
    resources:
        **pipeline.resources("server"),
    params:
        launch=pipeline.launch,
    shell:
        "{params.launch} {wildcards.job}"


rule check_bucket:
    input:
        pipeline.inputs,
    output:
        pipeline.output("check_bucket"),
    log:
        pipeline.log("check_bucket"),
    priority: pipeline.priority
    conda:
        pipeline.env
    resources:
        **pipeline.resources("check_bucket"),
    params:
        launch=pipeline.launch,
    shell:
        "{params.launch} {wildcards.job}"


rule upload_store:
    input:
        pipeline.inputs,
    output:
        pipeline.output("upload"),
    log:
        pipeline.log("upload"),
    priority: pipeline.priority
    conda:
        pipeline.env
    resources:
        **pipeline.resources("upload"),
    params:
        launch=pipeline.launch,
    shell:
        "{params.launch} {wildcards.job}"
