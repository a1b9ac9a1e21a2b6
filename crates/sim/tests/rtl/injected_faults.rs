//! One-line faults in a copy of the RTL, each of which an ordinary test must catch.

use anyhow::{Context, Result, bail, ensure};
use sprat_sim::description::{Configuration, IMAGE_TOP, Kind};
use sprat_sim::{Model, Patch};

use crate::known_answers::known_answers;
use crate::monte_carlo::monte_carlo;
use crate::random::random_jobs;
use crate::residue::{release_leaves_no_key, release_leaves_no_trace};
use crate::{Test, TestConfig, engine, streams};

pub struct InjectedFault {
    pub name: &'static str,
    /// A fault in the engine gets an engine around this unit, which builds far sooner than an image.
    unit: &'static str,
    is_in_engine: bool,
    patch: Patch,
    detected_by: Test,
    /// Part of the failure's message, so that a failure for another reason does not count.
    expected_error: &'static str,
}

pub const FAULTS: &[InjectedFault] = &[
    InjectedFault {
        name: "one_entry_of_a_des_sbox",
        unit: "des_small",
        is_in_engine: false,
        patch: Patch { file: "sprat_des_pkg.sv", text: "e4d12fb83a6c5907", replacement: "e4d12fb83a6c5906" },
        detected_by: monte_carlo,
        expected_error: "the body is wrong",
    },
    InjectedFault {
        name: "cbc_chain_is_not_updated",
        unit: "des_small",
        is_in_engine: false,
        patch: Patch { file: "sprat_cipher_unit.sv", text: "{BlockStart, BlockCbc}", replacement: "{BlockStart}" },
        detected_by: random_jobs,
        expected_error: "the body is wrong",
    },
    InjectedFault {
        name: "fifo_is_too_shallow",
        unit: "des_small",
        is_in_engine: false,
        patch: Patch { file: "sprat_fifo.sv", text: "Bits = $clog2(Depth)", replacement: "Bits = $clog2(Depth) - 2" },
        detected_by: random_jobs,
        expected_error: "queue overflow",
    },
    InjectedFault {
        name: "fifo_never_outputs_its_entry",
        unit: "des_small",
        is_in_engine: false,
        patch: Patch { file: "sprat_fifo.sv", text: "out_valid_o <= fetched_q", replacement: "out_valid_o <= 1'b0" },
        detected_by: monte_carlo,
        expected_error: "hung",
    },
    InjectedFault {
        name: "gcm_counts_from_zero",
        unit: "aes_small",
        is_in_engine: false,
        patch: Patch {
            file: "sprat_cipher_unit.sv",
            text: "core_block_q[31:0] <= 1",
            replacement: "core_block_q[31:0] <= 0",
        },
        detected_by: known_answers,
        expected_error: "the tag is wrong",
    },
    InjectedFault {
        name: "a_key_schedule_is_not_wiped",
        unit: "rc6",
        is_in_engine: false,
        patch: Patch { file: "sprat_rc6_schedule.sv", text: "sum_q, term_q, index_q", replacement: "sum_q, index_q" },
        detected_by: release_leaves_no_trace,
        expected_error: "still depend on the keys",
    },
    InjectedFault {
        name: "two_blocks_of_a_stream_run_together",
        unit: "rc4",
        is_in_engine: false,
        patch: Patch { file: "sprat_rc4.sv", text: " && !is_slot_in_flight()", replacement: "" },
        detected_by: streams::jobs_that_share_a_slot_share_no_keystream,
        expected_error: "did not divide the keystream",
    },
    InjectedFault {
        name: "hmac_padding_in_the_wrong_byte",
        unit: "md5_small",
        is_in_engine: false,
        patch: Patch {
            file: "sprat_hmac_padder.sv",
            text: "block_control_q.has_marker) << tail_bytes",
            replacement: "block_control_q.has_marker) << (tail_bytes & 2'd2)",
        },
        detected_by: random_jobs,
        expected_error: "tag",
    },
    InjectedFault {
        name: "the_descriptor_checksum_always_matches",
        unit: "md5_small",
        is_in_engine: true,
        patch: Patch { file: "sprat_decoder.sv", text: "checksum_matches ? status_q", replacement: "1'b1 ? status_q" },
        detected_by: engine::stale_descriptors_are_rejected,
        expected_error: "the output of a running job",
    },
    InjectedFault {
        name: "write_strobes_cover_a_byte_too_many",
        unit: "md5_small",
        is_in_engine: true,
        patch: Patch { file: "sprat_writer.sv", text: "~(8'hff << ", replacement: "~(8'hfe << " },
        detected_by: engine::every_write_order,
        expected_error: "the output of a running job",
    },
    InjectedFault {
        name: "release_skips_the_flush",
        unit: "md5_small",
        is_in_engine: true,
        patch: Patch {
            file: "sprat_key_store.sv",
            text: "? MacErase : MacFlush",
            replacement: "? MacErase : MacErase",
        },
        detected_by: release_leaves_no_key,
        expected_error: "these are left",
    },
];

impl InjectedFault {
    pub fn check_detected(&self, seed: u64) -> Result<()> {
        let mut test_config = TestConfig { configuration: Configuration::named(self.unit)?, seed };
        if self.is_in_engine {
            test_config.configuration.kind = Kind::Image;
            test_config.configuration.design.top = IMAGE_TOP.into();
            // No other test runs this design.
            (self.detected_by)(&test_config).context("without the fault")?;
        }
        test_config.configuration.design.patch = Some(self.patch);
        Model::new(&test_config.configuration.design, seed).context("injecting the fault")?;
        let Err(failure) = (self.detected_by)(&test_config) else { bail!("the test did not detect the fault") };
        ensure!(
            format!("{failure:#}").contains(self.expected_error),
            "the test failed for another reason: {failure:#}"
        );
        Ok(())
    }
}
