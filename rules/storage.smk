rule install_server:
    """Put the embedded S3 server where every env can start it."""
    output:
        server=update(directory(f"{DATA}/servers/minio-{{digest}}")),
        record=update(f"{DATA}/servers/minio-{{digest}}/record.json"),
    log:
        f"{LOGS}/server/minio-{{digest}}.log",
    priority: pipeline.priority
    conda:
        pipeline.env
    resources:
        **pipeline.resources("server"),
    params:
        launch=pipeline.launch,
    shell:
        "{params.launch} {output.record:q}"


rule check_bucket:
    """Make sure that a user's own bucket can be written."""
    output:
        folder=update(directory(f"{DATA}/check_buckets/{{bucket}}-{{digest}}")),
        record=update(f"{DATA}/check_buckets/{{bucket}}-{{digest}}/record.json"),
    log:
        f"{LOGS}/check_bucket/{{bucket}}-{{digest}}.log",
    priority: pipeline.priority
    conda:
        pipeline.env
    resources:
        **pipeline.resources("check_bucket"),
    params:
        launch=pipeline.launch,
    shell:
        "{params.launch} {output.record:q}"


rule upload_store:
    """Copy a store to the embedded server or to a user's bucket."""
    input:
        store=pipeline.made_by("convert"),
        destination=pipeline.made_by("server", "check_bucket"),
    output:
        upload=update(directory(f"{DATA}/uploads/{{dataset}}/{{format}}-{{digest}}")),
        record=update(f"{DATA}/uploads/{{dataset}}/{{format}}-{{digest}}/record.json"),
    log:
        f"{LOGS}/upload/{{dataset}}/{{format}}-{{digest}}.log",
    priority: pipeline.priority
    conda:
        pipeline.env
    resources:
        **pipeline.resources("upload"),
    params:
        launch=pipeline.launch,
    shell:
        "{params.launch} {output.record:q}"
