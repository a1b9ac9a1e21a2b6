//! Fetches and verifies the CRLs that IKE requests, in tasks that do not block the control plane.

use std::sync::Arc;

use anyhow::Result;
use sprat_pki::{CrlSource, FetchedCrl, MAX_FILE_BYTES};
use sprat_text::Printable;
use tokio::sync::Semaphore;
use tokio::task::{JoinSet, spawn_blocking};

use crate::http_client;

/// IKE has at most one request outstanding for each entry of its bounded cache, which bounds the tasks.
pub struct CrlFetcher {
    tasks: JoinSet<CrlFetch>,
    download_permits: Arc<Semaphore>,
    /// Decoding a large CRL takes several times its size in memory, so only one is decoded at a time.
    verification_permit: Arc<Semaphore>,
}

/// A source, and its CRL or the printable cause of the failure.
pub type CrlFetch = (CrlSource, Result<FetchedCrl, String>);

const MAX_CONCURRENT_DOWNLOADS: usize = 8;

impl CrlFetcher {
    /// With no fetch in progress.
    pub fn new() -> Self {
        Self {
            tasks: JoinSet::new(),
            download_permits: Semaphore::new(MAX_CONCURRENT_DOWNLOADS).into(),
            verification_permit: Semaphore::new(1).into(),
        }
    }

    /// The result comes from [`wait_for_fetch`](Self::wait_for_fetch).
    pub fn start_fetch(&mut self, source: CrlSource) {
        let (download_permits, verification_permit) = (self.download_permits.clone(), self.verification_permit.clone());
        self.tasks.spawn(async move {
            let result = fetch_crl(source.clone(), &download_permits, &verification_permit).await;
            (source, result.map_err(|error| Printable(format_args!("{error:#}")).to_string()))
        });
    }

    /// Returns `None` at once if no fetch is in progress. Cancel-safe.
    pub async fn wait_for_fetch(&mut self) -> Option<CrlFetch> {
        Some(self.tasks.join_next().await?.expect("a fetch task is never aborted"))
    }
}

async fn fetch_crl(
    source: CrlSource,
    download_permits: &Semaphore,
    verification_permit: &Semaphore,
) -> Result<FetchedCrl> {
    // Held until the body is freed.
    let _download_permit = download_permits.acquire().await?;
    tracing::debug!("fetching the CRL at {source}");
    let body = http_client::download_body(source.url(), MAX_FILE_BYTES).await?;
    let _verification_permit = verification_permit.acquire().await?;
    Ok(spawn_blocking(move || FetchedCrl::verify_body(&source, &body)).await??)
}
