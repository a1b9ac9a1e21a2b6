//! 3DES-CBC on the accelerator: `cargo run -p sprat-cipher --example cbc -- sim:/run/sprat-board`.

use std::error::Error;
use std::process::ExitCode;

use cipher::block_padding::Pkcs7;
use cipher::{Array, BlockModeDecrypt, BlockModeEncrypt, InnerIvInit, KeyIvInit};
use des::TdesEde3;
use sprat_cipher::{Accelerator, Decryptor, Encryptor, Keyed, Usage};

fn main() -> ExitCode {
    let device = std::env::args().nth(1).ok_or("name a device, such as sim:/run/sprat-board or uio:sprat".into());
    match device.and_then(|device| run(&device)) {
        Ok(usage) => {
            println!("the device did {} bytes in {} jobs, and the CPU agrees", usage.device_bytes, usage.jobs);
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

pub fn run(device: &str) -> Result<Usage, Box<dyn Error>> {
    let accelerator = Accelerator::open(device)?;
    println!("{accelerator}");
    let (key, iv) = (rand::random::<[u8; 24]>().into(), rand::random::<[u8; 8]>().into());
    let message = "Only the type and its constructor change. ".repeat(50).into_bytes();

    // One message is one job.
    let on_cpu = cbc::Encryptor::<TdesEde3>::new(&key, &iv).encrypt_padded_vec::<Pkcs7>(&message);
    let ciphertext = Encryptor::<TdesEde3>::new(&accelerator, &key, &iv).encrypt_padded_vec::<Pkcs7>(&message);
    assert_eq!(ciphertext, on_cpu);
    let plaintext = Decryptor::<TdesEde3>::new(&accelerator, &key, &iv).decrypt_padded_vec::<Pkcs7>(&ciphertext);
    assert_eq!(plaintext.ok(), Some(message));

    // The device is fast only with many messages in flight. These share a key, and each has its own IV.
    let keyed = Keyed::<TdesEde3>::new(&accelerator, &key);
    let ivs = rand::random::<[[u8; 8]; 16]>().map(Array::from);
    let mut encryptors = ivs.map(|iv| Encryptor::inner_iv_init(keyed.clone(), &iv));
    let mut sectors = [[0x5a; 512]; 16];
    let blocks = sectors.iter_mut().map(|sector| Array::slice_as_chunks_mut(sector).0);
    Encryptor::encrypt_many(encryptors.iter_mut().zip(blocks));
    for (sector, iv) in sectors.iter_mut().zip(&ivs) {
        cbc::Decryptor::<TdesEde3>::new(&key, iv).decrypt_blocks(Array::slice_as_chunks_mut(sector).0);
        assert_eq!(*sector, [0x5a; 512]);
    }

    // The results are correct even if the device has failed, so a failure must be checked for explicitly.
    accelerator.fault().map_or(Ok(accelerator.usage()), |fault| Err(fault.into()))
}
