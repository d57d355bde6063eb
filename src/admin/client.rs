use reqwest::StatusCode;
use url::Url;

use super::Line;
use crate::http::Route;
use crate::ops::{OpError, Operation, Progress};
use crate::store::Contact;

/// No answer came, and asking again is safe. The process may be starting, stopping or dead.
pub struct Unreached;

pub async fn call<O: Operation>(
    contact: &Contact,
    operation: &O,
    progress: &Progress,
) -> Result<Result<O::Output, OpError>, Unreached> {
    let cut_off = || match O::READS_ONLY {
        true => Err(Unreached),
        false => Ok(Err(OpError::NotDone("`tandem run` stopped before it answered; check what was done".into()))),
    };
    let url = Url::parse(&format!("http://{}/commands/{}", contact.address, O::NAME)).map_err(|_| Unreached)?;
    let client = Route::default().client(&url).map_err(|_| Unreached)?;
    let mut response = match client.post(url).bearer_auth(&contact.token).json(operation).send().await {
        Ok(response) if response.status() == StatusCode::UNAUTHORIZED => return Err(Unreached),
        Ok(response) => response,
        Err(error) if error.is_connect() => return Err(Unreached),
        Err(_) => return cut_off(),
    };
    let misunderstood = |what: &dyn std::fmt::Display| {
        Ok(Err(OpError::NotDone(format!("`tandem run` answered {what}; is it the same release as this command?"))))
    };
    if !response.status().is_success() {
        return misunderstood(&response.status());
    }
    let mut line = Vec::new();
    while let Ok(Some(bytes)) = response.chunk().await {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            line.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                match serde_json::from_slice(&std::mem::take(&mut line)) {
                    Ok(Line::Progress(count)) => progress(count),
                    Ok(Line::Done(output)) => return Ok(Ok(output)),
                    Ok(Line::Failed(error)) => return Ok(Err(error)),
                    Err(_) => return misunderstood(&"in another form"),
                }
            }
        }
    }
    cut_off()
}
