//! Failures as CSV, streamed a page at a time.

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};

use super::access::Reader;
use crate::ops::{FailureView, ListFailures, OpError};

const PAGE: usize = 2000;
/// The mark at its start makes Excel read the file as UTF-8.
const HEADER: &str = "\u{feff}id,tenant,sync,direction,record,code,message,queue,assignee,attempts,since\r\n";

pub async fn csv(reader: Reader, list: ListFailures) -> Result<Response, OpError> {
    // Asked before the status is sent, so that a wrong request is refused.
    reader.ask(ListFailures { limit: Some(1), ..list.clone() }).await?;
    let pages = stream::try_unfold((reader, ListFailures { limit: Some(PAGE), ..list }), async |(reader, list)| {
        let failures = reader.ask(list.clone()).await?;
        let Some(last) = failures.last() else { return Ok(None) };
        anyhow::Ok(Some((rows(&failures)?, (reader, ListFailures { after: Some(last.id.clone()), ..list }))))
    });
    let headers = [
        (header::CONTENT_TYPE, "text/csv; charset=utf-8"),
        (header::CONTENT_DISPOSITION, "attachment; filename=failures.csv"),
    ];
    Ok((headers, Body::from_stream(stream::iter([Ok(HEADER.into())]).chain(pages))).into_response())
}

fn rows(failures: &[FailureView]) -> anyhow::Result<Vec<u8>> {
    let mut writer = csv::WriterBuilder::new()
        .terminator(csv::Terminator::CRLF)
        .quote_style(csv::QuoteStyle::Always)
        .from_writer(Vec::new());
    for it in failures {
        let [queue, assignee] = [&it.queue, &it.assignee].map(|name| name.as_deref().unwrap_or_default());
        let texts =
            [&it.id, &it.tenant, &it.sync, &it.direction, it.record.as_str(), &it.code, &it.message, queue, assignee];
        writer.write_record(texts.map(as_text).into_iter().chain([it.attempts.to_string(), it.since.to_string()]))?;
    }
    Ok(writer.into_inner()?)
}

/// A spreadsheet would run a cell that starts like a formula, and round an id such as 12e3456.
fn as_text(cell: &str) -> String {
    let is_formula = cell.starts_with(['\t', '\r', '\n']) || cell.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula || cell.parse::<f64>().is_ok() { format!("'{cell}") } else { cell.into() }
}
