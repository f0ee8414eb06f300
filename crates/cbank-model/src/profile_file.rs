//! A profile as JSON.

use serde::Serialize;
use serde_json::Value;

use crate::Profile;

const VERSION_FIELD: &str = "format_version";
const FORMAT_VERSION: u64 = 1;

/// Every number in a profile is a size, a time or a ratio, and none is anywhere near these ends.
const SENSIBLE: std::ops::RangeInclusive<f64> = 1e-6..=1e9;

impl Profile {
    /// Reads a profile. The error names the cause, and the field or line where there is one.
    pub fn from_json(text: &str) -> Result<Self, String> {
        let text = text
            .trim_start_matches('\u{feff}')
            .trim_end_matches(['\0', '\r', '\n']);
        let mut json: Value =
            serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))?;
        match json
            .as_object_mut()
            .and_then(|fields| fields.remove(VERSION_FIELD))
        {
            Some(version) if version == FORMAT_VERSION => {}
            Some(version) => {
                return Err(format!(
                    "its `{VERSION_FIELD}` is {version}, and this cbank reads {FORMAT_VERSION}"
                ));
            }
            None => {
                return Err(format!(
                    "it has no `{VERSION_FIELD}`, so it is not from `cbank bench`"
                ));
            }
        }
        check_numbers("", &json)?;
        serde_path_to_error::deserialize(json).map_err(|error| error.to_string())
    }

    /// The profile as a file holds it.
    pub fn to_json(&self) -> String {
        #[derive(Serialize)]
        struct Versioned<'p> {
            format_version: u64,
            #[serde(flatten)]
            profile: &'p Profile,
        }
        let (format_version, profile) = (FORMAT_VERSION, self);
        let json = serde_json::to_string_pretty(&Versioned {
            format_version,
            profile,
        });
        json.expect("a profile has only names and numbers") + "\n"
    }
}

fn check_numbers(name: &str, json: &Value) -> Result<(), String> {
    if json
        .as_f64()
        .is_some_and(|number| !SENSIBLE.contains(&number))
    {
        return Err(format!(
            "`{name}` is {json}, but has to be above 0 and at most a billion"
        ));
    }
    let mut fields = json.as_object().into_iter().flatten();
    fields.try_for_each(|(name, value)| check_numbers(name, value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_survives_its_file_however_that_was_saved() {
        let text = Profile::hopper().to_json();
        let saved = format!("\u{feff}{}\0", text.replace('\n', "\r\n"));
        assert_eq!(Profile::from_json(&saved).as_ref(), Ok(Profile::hopper()));
    }

    #[test]
    fn a_broken_profile_gets_its_cause() {
        let text = Profile::hopper().to_json();
        for (old, new, cause) in [
            (
                "\"format_version\": 1",
                "\"format_version\": 2",
                "is 2, and this cbank reads 1",
            ),
            ("format_version", "version", "no `format_version`"),
            ("issue_rate", "isue_rate", "unknown field `isue_rate`"),
            ("\"arch\": 90", "\"arch\": \"sm_90\"", "arch: invalid type"),
            (
                "\"move_margin\": ",
                "\"move_margin\": -",
                "`move_margin` is -",
            ),
            ("\"arch\": 90,", "\"arch\": 90", "line 5"),
        ] {
            let error = Profile::from_json(&text.replace(old, new)).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
