//! Text that ends up on one line of a config file.

use crate::ids::text_id;

text_id!(Comment, about: "",
    expected: "one line of text",
    pattern: r"[^\x00-\x1f\x7f]*");
text_id!(Schedule, about: "Such as 02:00, sun 04:00 or */15.",
    expected: "a calendar event, such as 02:00, mon..fri 22:30 or */15",
    pattern: r"[\w*/:,.~ -]{1,128}");
