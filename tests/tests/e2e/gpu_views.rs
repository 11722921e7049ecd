//! What `nodes` and the dashboard show of counted resources.
