//! What kubectl's users expect of a plugin: its name in help, flags in any place, and completion.

use std::{ffi::OsString, path::Path};

use clap::Command;

const NAME: &str = "kubectl response-store";
/// Tells the shell not to offer file names.
const NO_FILES: &str = ":4";

pub fn is_named(arguments: &[OsString], name: &str) -> bool {
    (arguments.first()).is_some_and(|program| Path::new(program).ends_with(name))
}

/// Help then speaks of the plugin, and only of the commands that have examples for it.
pub fn as_plugin(command: Command) -> Command {
    command.bin_name(NAME).mut_subcommands(|command| {
        match command.get_after_help().map(ToString::to_string) {
            Some(examples) => command.after_help(examples.replace(env!("CARGO_PKG_NAME"), NAME)),
            None => command.hide(true),
        }
    })
}

/// Moves the subcommand before any of the cluster's flags that were written ahead of it.
pub fn subcommand_first(mut arguments: Vec<OsString>) -> Vec<OsString> {
    const FLAGS: [&str; 6] = [
        "-n",
        "--namespace",
        "--context",
        "--kubeconfig",
        "--as",
        "--as-group",
    ];
    let mut at = 1;
    while let Some(argument) = arguments.get(at).and_then(|argument| argument.to_str()) {
        match FLAGS.iter().any(|flag| argument.starts_with(flag)) {
            true => at += if FLAGS.contains(&argument) { 2 } else { 1 },
            false => {
                arguments[1..=at].rotate_right(1);
                break;
            }
        }
    }
    arguments
}

/// What `kubectl_complete-response_store` prints. The last of `words` is the one being typed.
pub fn complete(plugin: &Command, words: &[String]) -> String {
    let (typed, before) = words
        .split_last()
        .map_or(("", &[][..]), |(last, rest)| (last, rest));
    let shown = || plugin.get_subcommands().filter(|it| !it.is_hide_set());
    let candidates: Vec<_> = match shown()
        .find(|it| before.iter().any(|word| word == it.get_name()))
    {
        None => shown()
            .map(|it| (it.get_name().to_owned(), it.get_about()))
            .collect(),
        // The shell offers file names, as for --file.
        Some(_)
            if !typed.starts_with('-') && before.last().is_some_and(|it| it.starts_with('-')) =>
        {
            return ":0\n".into();
        }
        Some(command) => (command.get_arguments())
            .filter_map(|it| Some((format!("--{}", it.get_long()?), it.get_help())))
            .collect(),
    };
    let lines = (candidates
        .into_iter()
        .filter(|(name, _)| name.starts_with(typed)))
    .map(|(name, help)| {
        format!(
            "{name}\t{}\n",
            help.map(ToString::to_string).unwrap_or_default()
        )
    });
    lines.collect::<String>() + NO_FILES + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_clusters_flags_may_come_before_the_subcommand() {
        for (typed, parsed) in [
            ("p -n free inspect x", "p inspect -n free x"),
            ("p -nteam --as=me free x", "p free -nteam --as=me x"),
            ("p inspect -n team", "p inspect -n team"),
            ("p -n", "p -n"),
        ] {
            let moved = subcommand_first(typed.split(' ').map(Into::into).collect());
            assert_eq!(moved, Vec::from_iter(parsed.split(' ')));
        }
    }
}
