mod choices;
mod edits;
mod formats;
mod helpers;
mod mistakes;
