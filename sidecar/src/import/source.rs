//! A part of a GoModel config, from which settings are taken one by one.

use std::str::FromStr;

use serde_json::Value;

use super::Error;

pub struct Source {
    path: String,
    value: Value,
    /// Sections that were taken, and put back with what is left in them.
    rest: Vec<String>,
}

impl Source {
    pub fn new(value: Value) -> Self {
        Self::at(String::new(), value)
    }

    fn at(path: String, value: Value) -> Self {
        Self {
            path,
            value,
            rest: Vec::new(),
        }
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn path_of(&self, name: &str) -> String {
        match &*self.path {
            "" => name.into(),
            path => format!("{path}.{name}"),
        }
    }

    pub fn error(&self, name: &str, cause: &'static str) -> Error {
        let path = self.path_of(name);
        Error::Setting { path, cause }
    }

    pub fn names(&self) -> Vec<String> {
        let members = self.value.as_object().into_iter().flatten();
        members.map(|(name, _)| name.clone()).collect()
    }

    pub fn take(&mut self, name: &str) -> Value {
        self.value.get_mut(name).map_or(Value::Null, Value::take)
    }

    /// Runs `read` on a section, if that is there.
    pub fn section<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        let mut section = match self.take(name) {
            Value::Null => return Ok(None),
            value @ Value::Object(_) => Self::at(self.path_of(name), value),
            _ => return Err(self.error(name, "must be a mapping")),
        };
        let result = read(&mut section)?;
        self.rest.extend(section.remains());
        Ok(Some(result))
    }

    /// For a section that a note has dealt with as a whole.
    pub fn discard(&mut self) {
        self.value = Value::Null;
        self.rest.clear();
    }

    /// `None` for an empty text, too. A variable with a default stands for that default.
    pub fn text(&mut self, name: &str) -> Result<Option<String>, Error> {
        let text = match self.take(name) {
            Value::Null => return Ok(None),
            Value::String(text) => with_defaults(&text),
            Value::Array(_) | Value::Object(_) => return Err(self.error(name, "must be a text")),
            scalar => scalar.to_string(),
        };
        Ok(Some(text.trim().to_owned()).filter(|text| !text.is_empty()))
    }

    /// A text that has to be known now, unlike one that goes into the Secret.
    pub fn literal(&mut self, name: &str) -> Result<Option<String>, Error> {
        match self.text(name)? {
            Some(text) if has_variable(&text) => Err(self.error(
                name,
                "is a variable with no default; write its value here, as `envsubst` does",
            )),
            text => Ok(text),
        }
    }

    pub fn required(&mut self, name: &str) -> Result<String, Error> {
        self.literal(name)?
            .ok_or_else(|| self.error(name, "missing"))
    }

    pub fn number<T: FromStr>(&mut self, name: &str) -> Result<Option<T>, Error> {
        let number = self.literal(name)?.map(|text| text.parse()).transpose();
        number.map_err(|_| self.error(name, "must be a number that is not negative"))
    }

    /// A block that is there is on, unless it says otherwise.
    pub fn is_enabled(&mut self) -> Result<bool, Error> {
        let text = self.literal("enabled")?.map(|text| text.to_lowercase());
        match text.as_deref() {
            None | Some("true" | "yes" | "on") => Ok(true),
            Some("false" | "no" | "off") => Ok(false),
            Some(_) => Err(self.error("enabled", "must be true or false")),
        }
    }

    /// The paths of the settings that nobody took.
    pub fn remains(self) -> Vec<String> {
        let members = self.value.as_object().into_iter().flatten();
        let set = members.filter(|(_, value)| !value.is_null());
        let paths = set.map(|(name, _)| self.path_of(name));
        self.rest.iter().cloned().chain(paths).collect()
    }
}

pub fn has_variable(text: &str) -> bool {
    text.contains("${") || text.starts_with('$')
}

/// Replaces each `${NAME:-default}` by its default.
fn with_defaults(text: &str) -> String {
    let mut pieces = text.split("${");
    let mut result = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let variable = piece.split_once('}');
        match variable.and_then(|(inside, after)| Some((inside.split_once(":-")?.1, after))) {
            Some((default, after)) => result.extend([default, after]),
            None => result.extend(["${", piece]),
        }
    }
    result
}
