use sprat_crypto::Software;
use sprat_crypto::testing::{Delayed, check_external_answers, conformance};

#[test]
fn software() {
    conformance(&Software);
}

#[test]
fn a_backend_that_finishes_late_and_out_of_order() {
    conformance(&Delayed { seed: 1 });
}

#[test]
#[ignore = "requires SPRAT_VECTORS"]
fn software_and_delayed_backends_match_external_vectors() {
    check_external_answers(&Software);
    check_external_answers(&Delayed { seed: 1 });
}
