"""Loose objects through s3torchconnector, AWS's own client for PyTorch."""

from typing import Any

from s3torchconnector import S3ClientConfig, S3MapDataset
from s3torchconnector._s3client import S3Client

from loaderkit.files.s3 import access_to
from loaderkit.files.s3_credentials import Variables, native_variables, seen_by_native_code


class Client(S3Client):
    """A client with the credentials that botocore finds. s3torchconnector takes none, and knows nothing of SSO."""

    variables: Variables

    def _client_builder(self) -> Any:  # called again in each worker
        with seen_by_native_code(self.variables):
            return super()._client_builder()


def open_objects(store: str, urls: list[str], connections: int) -> Any:
    """Returns a map-style dataset with a reader for each URL. They all lie in the bucket of `store`."""
    access = access_to(store)
    config = S3ClientConfig(
        # The client opens one connection per 0.4 Gbps of its target. The default of 10 gives 25.
        throughput_target_gbps=max(0.4 * connections, 10),
        force_path_style=access.path_style,
        unsigned=not access.signed,
    )
    objects = S3MapDataset.from_objects(urls, region=access.region, endpoint=access.endpoint, s3client_config=config)
    objects._client = Client(access.region, endpoint=access.endpoint, s3client_config=config)
    objects._client.variables = native_variables(access)
    len(objects)  # it parses the URLs on first use, and every thread that came meanwhile would do so again
    return objects
