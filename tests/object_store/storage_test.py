"""Runs the cases of storage_calls.cpp, whose program is the argument, and checks what reached the store."""

from fault_proxy import Kind
from store_case import StoreCase, main


class Storage(StoreCase):
    def run_cases(self, tag: str) -> None:
        self.assertIn("All tests passed", self.troupe(tag, TEST_BUCKET_URI=self.uri))

    def test_files(self) -> None:
        self.run_cases("[files]")
        self.assertEqual(self.proxy.seen("^(PUT|POST) .*/deep/a"), [f"PUT /{self.bucket}/out/deep/a"] * 2)

    def test_an_abort_leaves_nothing(self) -> None:
        self.run_cases("[abort]")
        self.assertEqual(len(self.proxy.seen("^PUT .*partNumber=1")), 2)
        self.assertEqual(self.server.unfinished_uploads(self.bucket), [])

    def test_an_abort_that_fails_publishes_nothing(self) -> None:
        denied = self.proxy.inject(Kind.DENY, "^DELETE .*uploadId")
        self.run_cases("[abort]")
        self.assertEqual(denied.fired, 2)
        self.assertEqual(self.server.keys(self.bucket), [])

    def test_an_object_past_the_limit_leaves_nothing(self) -> None:
        earlier = self.server.unfinished_uploads(self.bucket)  # MinIO lists those of other buckets too.
        self.run_cases("[limits]")
        self.assertEqual(self.server.unfinished_uploads(self.bucket), earlier)

    def test_a_long_object_outlasts_faults(self) -> None:
        faults = [
            self.proxy.inject(Kind.THROTTLE, "^PUT .*partNumber=2", times=1),
            self.proxy.inject(Kind.LOSE_REPLY, "^POST .*uploadId", times=1),
            self.proxy.inject(Kind.CUT, "^GET .*/a$", times=2),
        ]
        self.run_cases("[long]")
        self.assertEqual([fault.fired for fault in faults], [1, 1, 2])


if __name__ == "__main__":
    main()
