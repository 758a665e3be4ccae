from builddoctor.cli.start import run

run()
