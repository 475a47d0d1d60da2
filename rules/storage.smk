rule install_server:
    """Put the embedded S3 server where every env can start it."""
    output:
        server=update(directory(SERVER)),
        record=update(f"{SERVER}/record.json"),
    log:
        f"{LOGS}/server/minio-{{digest}}.log",
    priority: pipeline.priority
    conda:
        pipeline.env
    resources:
        **pipeline.resources("server"),
    params:
        python=pipeline.python,
    shell:
        "{params.python} -m loaderbench.runner.job server {output.record:q}"


rule check_bucket:
    """Make sure that a user's own bucket can be written."""
    output:
        folder=update(directory(BUCKET_CHECK)),
        record=update(f"{BUCKET_CHECK}/record.json"),
    log:
        f"{LOGS}/check_bucket/{{bucket}}-{{digest}}.log",
    priority: pipeline.priority
    conda:
        pipeline.env
    resources:
        **pipeline.resources("check_bucket"),
    params:
        python=pipeline.python,
    shell:
        "{params.python} -m loaderbench.runner.job check_bucket {output.record:q}"


rule upload_store:
    """Copy a store to the embedded server or to a user's bucket."""
    input:
        store=pipeline.needed(STORE),
        destination=pipeline.needed(SERVER, BUCKET_CHECK),
    output:
        upload=update(directory(UPLOAD)),
        record=update(f"{UPLOAD}/record.json"),
    log:
        f"{LOGS}/upload/{{dataset}}/{{format}}-{{digest}}.log",
    priority: pipeline.priority
    conda:
        pipeline.env
    resources:
        **pipeline.resources("upload"),
    params:
        python=pipeline.python,
    shell:
        "{params.python} -m loaderbench.runner.job upload {output.record:q}"
