//! The date that stored results and notebook entries carry.

/// Returns the present time, as in "2026-12-01 09:30 UTC". Such dates sort as text.
pub(crate) fn current_date() -> String {
    jiff::Timestamp::now()
        .strftime("%Y-%m-%d %H:%M UTC")
        .to_string()
}
